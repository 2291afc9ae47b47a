# Internal: what to render, and how to prompt SAM2. A call fills the fields that it needs.
Camera camera
Array indices         # a bitset of the Gaussians to render; none: all
Array marked_indices  # a bitset of those to render white on black; none: render colors
float64 background
float64 near
bool color_only
Prompt[] prompts
int32 drone           # -1: the prompt view
bool use_memory
