string stage
float64 seconds
