"""Word alignments, and what they keep in a translation: protected text, markup and terms.

`masking` takes out of a line what the model should not see, and search translates the rest.
`links` aligns the two, `forcing` adds missing terms, and `restoring` puts everything back.
`keeper` leads a call's lines through these steps.
"""
