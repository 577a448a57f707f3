// A report's filter. filter.py describes the rules, and applies them on a server.

const escaped = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
const fullName = (word) => (Object.hasOwn(SHORT_NAMES, word) ? SHORT_NAMES[word] : word);

function matcher(typed) {
  const words = typed.toLowerCase().match(/(?:[^\s'"]+|'[^']*'?|"[^"]*"?)+/g) ?? [];
  const tests = words.map((word) => word.replace(/['"]/g, "")).filter(Boolean).map(wordTest);
  return (terms) => tests.every((test) => test(terms));
}

function wordTest(word) {
  const pair = /^(\w+)=(.*)$/.exec(word);
  if (!pair) {
    const spellings = [word, fullName(word)];
    const start = new RegExp(`=(?:.*[^a-z0-9\n])?(?:${spellings.map(escaped).join("|")})`);
    return (terms) => spellings.some((one) => terms.includes(one)) && start.test(terms);
  }
  const stated = new RegExp(`^${pair[1]}=(.*)`, "gm");
  const allowed = [pair[2], ...pair[2].split(",").filter(Boolean)].map(valueTest);
  return (terms) =>
    [...terms.matchAll(stated)].some(([, value]) => allowed.some((allows) => allows(value)));
}

function valueTest(given) {
  const span = /^(\d{1,15})\.\.(\d{0,15})(?::([1-9]\d{0,14}))?$/.exec(given);
  if (!span) return (value) => !given || value === given || value === fullName(given);
  const [first, last, step] = [span[1], span[2] || 2 ** 53, span[3] || 1].map(Number);
  return (value) => {
    const size = /^\d+$/.test(value) ? Number(value) : NaN;
    return size >= first && size <= last && ((size - first) % step === 0 || size === last);
  };
}
