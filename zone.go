package ratelimit

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// maxZones is more than the database has. A file system may answer to other spellings too.
const maxZones = 2000

var (
	zones     sync.Map // a name to its *time.Location
	zoneCount atomic.Int32
)

// LoadZone is [time.LoadLocation] for each request: it reads a zone only once. Its error wraps [ErrInvalid].
// A program that may run without the system's zone files should import time/tzdata.
func LoadZone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil || zone == time.Local || name == "" { // Local may differ between instances
		return nil, invalid("TimeZone %q: is not the name of a time zone, such as Europe/Berlin or UTC", name)
	}
	if zoneCount.Load() < maxZones {
		zoneCount.Add(1)
		zones.Store(strings.Clone(name), zone)
	}
	return zone, nil
}
