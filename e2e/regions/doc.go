// Package regions tests Options.Regions on three real Redis deployments, one of them a Cluster, that
// reach each other through delaying proxies. With -v the tests log the figures of docs/regions.md.
package regions
