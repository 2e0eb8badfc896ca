package view

// Moment is what one derivation reads besides the facts.
//
// Deprecated: Use [DeriveInput].
type Moment = DeriveInput
