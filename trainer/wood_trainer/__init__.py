"""Training for wood-monitor. The command is the public interface; every module is internal."""
