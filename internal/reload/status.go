package reload

import "time"

// A Status reports the outcome of a [Watcher]'s reloads. It is public as config.Status, and is
// defined here so that the packages that only report it do not import config and a YAML parser.
type Status struct {
	Path   string
	Loaded time.Time // when the active configuration was loaded
	// Reloads and Failures count the changes after the first load that were applied and rejected.
	Reloads, Failures int
	// Err is the reason why the current content is not active, or nil if it is.
	Err error
}
