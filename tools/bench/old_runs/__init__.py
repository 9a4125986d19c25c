"""What a folder of old runs costs a short job and the reader."""
