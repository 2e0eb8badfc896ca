package domains

// IsPlaceholder reports whether a label value only says that the platform does not know
// where the node is. Such a node is in no domain of that level.
func IsPlaceholder(value string) bool { return value == "no-imds-data" }
