"""From the bytes of records to pairs, with no I/O. Time is always an argument."""
