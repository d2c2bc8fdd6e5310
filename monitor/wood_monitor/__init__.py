"""The monitoring daemon and its tools. The commands are the public interface; every module is internal."""
