// Formatting of numbers and times.

const createFormatter = (options) => new Intl.NumberFormat("en", options).format;
const formatThreeDigits = createFormatter({ maximumSignificantDigits: 3 });
const formatCompact = createFormatter({ notation: "compact", maximumSignificantDigits: 3 });

export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
export const formatInteger = createFormatter({ maximumFractionDigits: 0 });
export const formatCount = (n) => (n < 10000 ? formatInteger(n) : formatCompact(n));
export const formatRate = (n) => (n < 10 ? String(+n.toFixed(n < 1 ? 2 : 1)) : formatCount(n));
export const formatPlural = (n, singular, plural = `${singular}s`) => `${formatInteger(n)} ${n === 1 ? singular : plural}`;
export const formatTime = (time) => new Date(time).toLocaleTimeString([], { hour12: false });
export const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

export function formatPercent(part, total) {
  const percentage = total ? (100 * part) / total : 0;
  return percentage > 0 && percentage < 0.1 ? "<0.1%" : `${+percentage.toFixed(1)}%`;
}

export function formatLatency(seconds) {
  if (seconds < 1e-3) return `${formatThreeDigits(seconds * 1e6)} µs`;
  return seconds < 1 ? `${formatThreeDigits(seconds * 1e3)} ms` : `${formatThreeDigits(seconds)} s`;
}

export function formatDuration(exactSeconds) {
  const seconds = Math.max(Math.ceil(exactSeconds), 0);
  const minutes = Math.round(seconds / 60);
  const formatPair = (major, majorUnit, minor, minorUnit) => (minor ? `${major} ${majorUnit} ${minor} ${minorUnit}` : `${major} ${majorUnit}`);
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 600) return formatPair(Math.floor(seconds / 60), "min", seconds % 60, "s");
  if (minutes < 60) return `${minutes} min`;
  return seconds < 2 * 86400 ? formatPair(Math.floor(minutes / 60), "h", minutes % 60, "min") : `${formatInteger(seconds / 86400)} days`;
}

export function formatBytes(n) {
  const exponent = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  return `${formatThreeDigits(n / 1024 ** exponent)} ${["B", "KiB", "MiB", "GiB", "TiB"][exponent]}`;
}

export const getSecondsUntil = (time) => (Date.parse(time) - Date.now()) / 1000;
export const formatExpiry = (until) => (until ? `${formatDuration(getSecondsUntil(until))} left` : "permanent");

export const reasonLabels = {
  "over-limit": "over the limit",
  "never-fits": "cost exceeds the limit",
  busy: "too many in flight",
  banned: "banned",
  overloaded: "shed",
};
