"""What a job will need and cost, on hardware that is not there yet."""
