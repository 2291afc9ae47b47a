# Internal: an object's Gaussians. Every Array is a bitset.
Array indices
Array prompted_indices
float64[3] up
float64 confidence
Array[] added_indices  # these three have an element for each addition, oldest first
Array[] clicked_indices
float64[] previous_confidences
