// Markdown as elements, built from the lexer's tokens. No string of HTML is ever made, so there is nothing to
// sanitise: an agent's tags stay text, its images are not fetched, and only web addresses become links.

import { lexer, type MarkedToken, type Token, type Tokens } from "marked";
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";

export function Markdown({ text }: { text: string }) {
  return useMemo(() => <div class="markdown">{draw(lexer(text))}</div>, [text]);
}

function draw(tokens: Token[]): ComponentChildren {
  return (tokens as MarkedToken[]).map(drawToken);
}

function drawToken(token: MarkedToken): ComponentChildren {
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
          <thead>{drawRow(token.header)}</thead>
          <tbody>{token.rows.map(drawRow)}</tbody>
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
    case "link":
      if (!/^https?:\/\//.test(token.href)) return draw(token.tokens);
      return (
        <a href={token.href} title={token.href} target="_blank" rel="noreferrer">
          {draw(token.tokens)}
        </a>
      );
    case "text":
    case "escape":
      return "tokens" in token && token.tokens ? draw(token.tokens) : token.text;
    default:
      return token.raw;
  }
}

function drawRow(cells: Tokens.TableCell[]) {
  return (
    <tr>
      {cells.map((cell) => (
        <td>{draw(cell.tokens)}</td>
      ))}
    </tr>
  );
}
