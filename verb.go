package ratelimit

import "fmt"

// Verb says what an [Op] does.
type Verb uint8

const (
	// VerbAllow charges all the claims if each fits, and otherwise none.
	VerbAllow Verb = iota
	// VerbPeek reports what VerbAllow would decide, and writes nothing.
	VerbPeek
	// VerbCharge charges the claims whether or not they fit.
	VerbCharge
	// VerbBackfill charges the claims as of the earlier decisions' Receipt.At.
	VerbBackfill
	// VerbRestore is VerbBackfill, but stops at the capacity. Receipt.Cost says how much it took.
	VerbRestore
	// VerbRaise is VerbBackfill for as much as brings the usage up to what each claim would leave by
	// itself. Its receipt holds the level that it found.
	VerbRaise
	// VerbRefund gives back what the earlier decisions charged and still counts, up to each claim's cost.
	VerbRefund
	// VerbCancel is VerbRefund for a place in a bucket, but only if nobody has booked behind it.
	VerbCancel
	// VerbCredit lowers usage by each claim's cost, oldest charges first.
	VerbCredit
	// VerbReset forgets usage.
	VerbReset
	// VerbRenew keeps the earlier decisions' slots for another Period, if they are still held.
	VerbRenew
)

var verbs = [...]struct {
	name                         string
	decides, revisits, takesBack bool
}{
	VerbAllow:    {name: "allow", decides: true},
	VerbPeek:     {name: "peek", decides: true},
	VerbCharge:   {name: "charge", decides: true},
	VerbBackfill: {name: "backfill", revisits: true},
	VerbRestore:  {name: "restore", revisits: true},
	VerbRaise:    {name: "raise", revisits: true},
	VerbRefund:   {name: "refund", revisits: true, takesBack: true},
	VerbCancel:   {name: "cancel", revisits: true, takesBack: true},
	VerbCredit:   {name: "credit"},
	VerbReset:    {name: "reset"},
	VerbRenew:    {name: "renew", revisits: true},
}

func (v Verb) known() bool { return int(v) < len(verbs) }

// Decides reports whether the verb tests claims against their limits. The other
// verbs only adjust usage: their decisions are Allowed, and describe what is left.
func (v Verb) Decides() bool { return v.known() && verbs[v].decides }

// Revisits reports whether the verb reads an earlier decision for each claim.
func (v Verb) Revisits() bool { return v.known() && verbs[v].revisits }

// TakesBack reports whether the verb returns what the earlier decisions charged.
func (v Verb) TakesBack() bool { return v.known() && verbs[v].takesBack }

// String returns the verb's name, such as "allow".
func (v Verb) String() string {
	if !v.known() {
		return fmt.Sprintf("Verb(%d)", uint8(v))
	}
	return verbs[v].name
}
