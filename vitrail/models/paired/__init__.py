"""The dual encoder of images and text."""
