package store

import (
	"maps"
	"sync"
	"time"
)

// leaseClock times leases on this process's monotonic clock, as client-go's leader election
// does. The database's clock may step either way, or be another machine's after a failover.
// So it is read once for each renewal, and only to shorten the term.
type leaseClock struct {
	mu       sync.Mutex
	renewals map[leaseKey]renewal
}

type leaseKey struct {
	cluster int32
	role    Role
}

// leaseReading is a lease's row as one query found it.
type leaseReading struct {
	key   leaseKey
	token int64
	// expiry and now are on the database's clock.
	expiry, now time.Time
	// asked is a moment before the query, on this process's clock.
	asked time.Time
}

// renewal is the latest known renewal of a lease.
type renewal struct {
	token  int64
	expiry time.Time
	// firstSeen is a moment after the renewal, so its holder has stopped one term later.
	firstSeen time.Time
	lastSeen  time.Time
	// heldUntil is how long the lease can be relied on.
	heldUntil time.Time
}

// observe takes note of a reading that has just arrived, and returns the renewal that it shows.
func (c *leaseClock) observe(r leaseReading) renewal {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.renewals[r.key]
	if known.token != r.token || !known.expiry.Equal(r.expiry) {
		known = renewal{token: r.token, expiry: r.expiry, firstSeen: time.Now(), heldUntil: r.asked}
		// More than a term is left only if the clock has stepped back. The renewal may then be of any age.
		if left := r.expiry.Sub(r.now); left <= LeaseTerm {
			known.heldUntil = r.asked.Add(left)
		}
	}
	known.lastSeen = time.Now()
	if c.renewals == nil {
		c.renewals = map[leaseKey]renewal{}
	}
	c.renewals[r.key] = known
	return known
}

// dropUnseenSince drops the leases that were released or deleted.
func (c *leaseClock) dropUnseenSince(t time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.renewals, func(_ leaseKey, r renewal) bool { return r.lastSeen.Before(t) })
}
