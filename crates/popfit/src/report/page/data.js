// The page's data, with every name made safe to show.

/** Spells out the characters that would be invisible, or would reorder the text around them. */
function visible(text) {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
}

const plan = JSON.parse(document.getElementById("data").textContent, (_, value) =>
  typeof value === "string" ? visible(value) : value,
);

