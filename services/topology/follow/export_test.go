package follow

import "time"

// SetLoadWait must be called before Run.
func (r *Replica) SetLoadWait(d time.Duration) { r.loadWait = d }
