// Strokes on a 16 by 16 grid. Each kind of tool has one.
const PATHS = {
  read: "M4 2h5l3 3v9H4zM9 2v3h3M6.5 8.5h3M6.5 11h3",
  edit: "M2.5 13.5l.8-3.3L11 2.5 13.5 5l-7.7 7.7zM9.5 4L12 6.5",
  delete: "M3 4.5h10M6.5 2.5h3M4.5 4.5l.5 9h6l.5-9",
  move: "M2.5 8h11M9.5 4l4 4-4 4",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.5 10.5l3 3",
  execute: "M3 4.5L6.5 8 3 11.5M8.5 12H13",
  think: "M8 2l1.5 4.5L14 8l-4.5 1.5L8 14 6.5 9.5 2 8l4.5-1.5z",
  fetch: "M8 2.5v8M4.5 7L8 10.5 11.5 7M3 13.5h10",
  agent: "M3 5.5h10v8H3zM8 5.5v-3M6 9v1M10 9v1",
  other: "M8 2l5 3v6l-5 3-5-3V5z",
  logo: "M1.5 13.5L6 5.5l2.5 4.3L10.5 7l4 6.5zM8.5 2.5c1 0 1.6.4 2 1.2.4-.8 1-1.2 2-1.2",
  folder: "M2 3.5h4l1.5 2H14v7.5H2z",
  shield: "M8 2l5 1.8V8c0 3-2.2 5-5 6-2.8-1-5-3-5-6V3.8z",
  chevron: "M4 6.5l4 4 4-4",
  plus: "M8 3v10M3 8h10",
  send: "M8 13V3M3.5 7.5L8 3l4.5 4.5",
  stop: "M4.5 4.5h7v7h-7z",
  check: "M3 8.5l3.2 3L13 4.5",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name] ?? PATHS.other} />
    </svg>
  );
}
