// Package frameworks has the adapters of docs/frameworks.md, and tests each against the real framework.
package frameworks
