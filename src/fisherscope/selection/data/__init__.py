"""From a cleaned table to the target, designs and folds that the candidates share."""
