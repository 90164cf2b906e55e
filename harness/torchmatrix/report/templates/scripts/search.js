// A cell matches if it has every term, or if its error has the whole query as a phrase.
const VERSION = /^\d+(\.\w+)*(\+[\w.]+)?$/;
const SHORTEST_IN_A_LOG = 20; // a few words would be found in any traceback

const plain = (text) => text.toLowerCase().replace(/\s+/g, " ").trim();
const packageName = (word) => word.replace(/[_.]/g, "-");

// 2.1 stands for 2.1 and 2.1.x, and is no part of 1.12.1, 0.2.1 or 2.10. That holds at the ends of a phrase too.
function patternFor(text) {
  const start = /^\d/.test(text) ? "(?<![\\d.])" : "", end = /\d$/.test(text) ? "(?!\\d)" : "";
  return new RegExp(start + text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&") + end);
}

function wordsOf(cell) {
  cell.text ??= plain([cell.model, cell.backend, cell.versions, cell.status, cell.words, texts[cell.message]].join(" "));
  return cell.text;
}
const versionsOf = (cell, name) => [cell.stack, cell.runtimeStack].flatMap((stack) => packagesIn(stack).get(name) ?? []);

// Each term is a test of a cell.
function termsOf(query, searched) {
  const words = query.replace(/ ?=== ?| ?== ?/g, " ").split(" ").map((word) => word.replace(/,$/, "")).filter(Boolean);
  const terms = [];
  for (let at = 0; at < words.length; at++) {
    const word = words[at], name = packageName(word), next = words[at + 1] ?? "";
    if (VERSION.test(next) && searched.some((cell) => versionsOf(cell, name).length)) {
      const pattern = patternFor(next);
      terms.push((cell) => versionsOf(cell, name).some((version) => version.search(pattern) === 0));
      at++;
    } else if (VERSION.test(word)) {
      // Alone, it is looked for in what the page shows: some package or other has almost any version.
      const pattern = patternFor(word);
      terms.push((cell) => pattern.test(wordsOf(cell)));
    } else {
      terms.push((cell) => wordsOf(cell).includes(word) || versionsOf(cell, name).length > 0);
    }
  }
  return terms;
}

function searchFor(typed, searched) {
  const query = plain(typed), terms = termsOf(query, searched), phrase = patternFor(query);
  const isInItsError = (cell) => {
    if (query.length >= SHORTEST_IN_A_LOG && cell.log) {
      cell.logText ??= plain(logOf(cell.log));
      if (phrase.test(cell.logText)) return true;
    }
    return query.includes(" ") && phrase.test(plain(texts[cell.message]));
  };
  const isFound = (cell) => terms.every((term) => term(cell)) || isInItsError(cell);
  return !query || searched.some(isFound) ? isFound : inAllThatIsShown(phrase);
}

// The last resort, since most cells' details have a word such as "pass", or name another version.
let plainLines;
function inAllThatIsShown(phrase) {
  const { lines, byCell } = readDialogs(), holder = element("template");
  plainLines ??= lines.map((line) => {
    holder.innerHTML = line; // escaped when the page was written
    return plain(holder.content.textContent);
  });
  const told = [...document.querySelectorAll("[data-cells]")].filter((part) => phrase.test(plain(part.textContent)));
  const named = new Set(told.flatMap((part) => part.dataset.cells.split(" ")));
  const boxes = new Map([...document.querySelectorAll("[data-cell]")].map((box) => [box.dataset.cell, box]));
  return (cell) => {
    cell.shown ??= plain([boxes.get(cell.id)?.textContent, ...(byCell[cell.id] ?? []).map((line) => plainLines[line])].join(" "));
    return named.has(cell.id) || phrase.test(cell.shown);
  };
}
