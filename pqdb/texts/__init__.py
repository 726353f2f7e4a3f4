"""Text in: embedding models, questions, and folders of files. Its libraries are imported on first use."""
