"""`tfgda.finetune`: from settings to a filled run folder."""
