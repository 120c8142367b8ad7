//go:build baseline

package main

// featureRows is empty in a baseline build, whose checkout may lack the API that those rows use.
var featureRows []row
