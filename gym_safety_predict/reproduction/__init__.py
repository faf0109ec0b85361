"""The paper's five comparisons, on one task, as one resumable sweep."""
