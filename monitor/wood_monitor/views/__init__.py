"""What a fixed camera usually shows, and how a frame differs from that. No I/O and no clock."""
