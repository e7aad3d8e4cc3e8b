// Markdown as elements, built from the lexer's tokens. No string of HTML is ever made, so there is nothing to
// sanitise: an agent's tags stay text, its images are not fetched, and only web addresses become links.

import { decodeHTMLStrict } from "entities/decode";
import { lexer, type MarkedToken, type Token, type Tokens } from "marked";
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";

const NESTING_MAX = 32;

type Draw = (tokens: Token[]) => ComponentChildren;

export function Markdown({ text }: { text: string }) {
  return useMemo(() => <div class="markdown">{drawText(text)}</div>, [text]);
}

/** Text that nests too deeply, for us or for the lexer's stack, is shown as it was written. */
function drawText(text: string): ComponentChildren {
  try {
    return drawTokens(lexer(text), 0);
  } catch {
    return <pre>{text}</pre>;
  }
}

function drawTokens(tokens: Token[], depth: number): ComponentChildren {
  if (depth > NESTING_MAX) throw new RangeError("The Markdown nests too deeply.");
  return (tokens as MarkedToken[]).map((token) => drawToken(token, (inner) => drawTokens(inner, depth + 1)));
}

function drawToken(token: MarkedToken, draw: Draw): ComponentChildren {
  switch (token.type) {
    case "paragraph":
      return <p>{draw(token.tokens)}</p>;
    case "heading":
      return <h3>{draw(token.tokens)}</h3>;
    case "blockquote":
      return <blockquote>{draw(token.tokens)}</blockquote>;
    case "list":
      return token.ordered ? (
        <ol start={Number(token.start)}>{draw(token.items)}</ol>
      ) : (
        <ul>{draw(token.items)}</ul>
      );
    case "list_item":
      return <li>{draw(token.tokens)}</li>;
    case "table":
      return (
        <table>
          <thead>{drawRow(token.header, draw)}</thead>
          <tbody>{token.rows.map((row) => drawRow(row, draw))}</tbody>
        </table>
      );
    case "code":
      return <pre>{token.text}</pre>;
    case "codespan":
      return <code>{token.text}</code>;
    case "strong":
    case "em":
    case "del":
    case "br":
    case "hr":
      return <token.type>{"tokens" in token && draw(token.tokens)}</token.type>;
    case "link": {
      if (!/^https?:\/\//.test(token.href)) return draw(token.tokens);
      const href = token.autolink ? token.href : decodeHTMLStrict(token.href);
      return (
        <a href={href} title={href} target="_blank" rel="noreferrer">
          {token.autolink ? token.text : draw(token.tokens)}
        </a>
      );
    }
    case "text":
      return token.tokens ? draw(token.tokens) : decodeHTMLStrict(token.raw);
    case "escape":
      return token.text;
    default:
      return token.raw;
  }
}

function drawRow(cells: Tokens.TableCell[], draw: Draw) {
  return (
    <tr>
      {cells.map((cell) => (
        <td>{draw(cell.tokens)}</td>
      ))}
    </tr>
  );
}
