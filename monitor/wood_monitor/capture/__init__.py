"""From cameras and video files to the frames topic."""
