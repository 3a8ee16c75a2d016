// A report's style sheet, light or dark as the reader's system is.

export const STYLE = `
:root {
  color-scheme: light dark;
  --page: #f4f6f9; --card: #fff; --ground: #f1f4f8; --rule: #e2e6ed; --ink: #18202c; --faint: #616d7e;
  --blue: #2563eb; --orange: #e8770c; --green: #0e8a5f; --red: #dc3545; --violet: #8b5cf6; --grey: #94a0b2;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #0d1117; --card: #161c25; --ground: #1d2530; --rule: #2a3340; --ink: #e6ebf2; --faint: #93a0b2;
    --blue: #62a0ff; --orange: #f7a34b; --green: #3ecf95; --red: #ff6b78; --violet: #b197fc; --grey: #66758a;
  }
}
* { box-sizing: border-box; margin: 0; }
body {
  max-width: 1240px; margin: auto; padding: 22px 24px; display: grid; gap: 14px; grid-template-columns: minmax(0, 1fr);
  background: var(--page); color: var(--ink); font: 13px/1.4 system-ui, sans-serif; overflow-wrap: anywhere;
}
header { display: flex; flex-wrap: wrap; align-items: baseline; gap: 2px 12px; }
header p { margin-left: auto; }
h1 { font-size: 24px; letter-spacing: -0.02em; }
h2 { font-size: 13px; }
p, dt, th { color: var(--faint); font-size: 12px; font-weight: normal; }

.train, .recent, .training, .device, .right, .layer { --hue: var(--blue); }
.validation, .stopped, .host, .cost { --hue: var(--orange); }
.finished, .wire, .input { --hue: var(--green); }
.failed, .alert, .waiting, .wrong { --hue: var(--red); }
.checkpoint { --hue: var(--violet); }
.test, .chance, .mixed { --hue: var(--grey); }

.state, .alert { color: var(--hue); background: color-mix(in srgb, var(--hue) 12%, transparent); }
.state { align-self: center; padding: 2px 10px; border-radius: 12px; font-size: 12px; font-weight: 600; }
.alert { padding: 10px 14px; border-radius: 10px; font-size: 13px; white-space: pre-wrap; }

dl, .curves, .stack { display: grid; gap: 14px; }
dl { grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); }
dd { font-size: 21px; font-weight: 600; letter-spacing: -0.02em; }
dl > :first-child dd { color: var(--blue); }
.curves { grid-template-columns: repeat(auto-fit, minmax(min(220px, 100%), 1fr)); }
.details { display: flex; flex-wrap: wrap; gap: 14px; }
.details > * { flex: 1 1 340px; min-width: 0; }
.card, dl > div { padding: 12px 14px; border: 1px solid var(--rule); border-radius: 10px; background: var(--card); }
.card { display: flex; flex-direction: column; gap: 10px; }
.wide { flex-basis: 100%; order: 1; overflow-x: auto; }

svg { max-width: 100%; margin: 0 auto; overflow: visible; flex: none; }
.curves svg { width: 100%; max-width: 330px; margin-top: auto; }
.wide svg { max-width: none; }
text { fill: var(--ink); font-size: 12px; dominant-baseline: central; }
.middle { text-anchor: middle; }
.end { text-anchor: end; }
.tick { fill: var(--faint); font-size: 11px; }
.label, .count, .shape { font-family: ui-monospace, Menlo, Consolas, monospace; }
.label, .count { font-size: 10px; }
.count { pointer-events: none; }
.inverse { fill: var(--card); font-weight: 600; }
.name { font-weight: 600; }
.rule { stroke: var(--rule); }
.gap { stroke: var(--card); pointer-events: none; }
.ground { fill: var(--ground); }
.right, .wrong, .mixed, .line circle { fill: var(--hue); }
.line polyline { fill: none; stroke: var(--hue); stroke-width: 2; stroke-linejoin: round; }
.line.recent, .key.recent::before { opacity: 0.45; }
.recent polyline, .chance polyline { stroke-width: 1.2; }
.chance polyline { stroke-dasharray: 4; }
.roc circle, .scatter .line circle { display: none; }
.dot { fill: var(--hue); opacity: 0.45; }
.edge { fill: none; stroke: var(--grey); stroke-width: 1.3; }
.node rect { fill: color-mix(in srgb, var(--hue) 8%, var(--card)); stroke: color-mix(in srgb, var(--hue) 40%, var(--card)); }

.key { display: inline-block; }
.key + .key { margin-left: 10px; }
.key::before { content: ""; display: inline-block; width: 8px; height: 8px; margin-right: 5px; border-radius: 4px; background: var(--hue); }
.bar { display: flex; height: 26px; gap: 2px; border-radius: 6px; overflow: hidden; }
.bar span { background: var(--hue); }
table { width: 100%; border-collapse: collapse; }
td, th { padding: 8px 0; border-bottom: 1px solid var(--rule); text-align: left; }
.number { padding-left: 12px; text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
`;
