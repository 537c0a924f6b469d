"""The pose from which an image fit starts: candidates, each judged by a coarse fit."""
