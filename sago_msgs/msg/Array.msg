# Internal: an array in row-major order. An empty dtype stands for no array.
string dtype  # as numpy writes it, such as <f4. Booleans are packed eight to a byte
uint32[] shape
uint8[] data
