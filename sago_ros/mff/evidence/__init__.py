"""The default filter: a classifier labels clusters of Gaussians by the masks of all views."""
