// Writes dashboards/*.json with Grafana's foundation SDK. From the repository's root:
//   npm ci && node deploy/grafana/generate.js

import { writeFileSync } from "node:fs";
import * as common from "@grafana/grafana-foundation-sdk/common";
import * as dashboard from "@grafana/grafana-foundation-sdk/dashboard";
import * as prometheus from "@grafana/grafana-foundation-sdk/prometheus";
import * as stat from "@grafana/grafana-foundation-sdk/stat";
import * as timeseries from "@grafana/grafana-foundation-sdk/timeseries";

const SOURCE = { type: "prometheus", uid: "$datasource" };
const INSTANCE = 'instance=~"$instance"';
const MODEL = `${INSTANCE},upstream=~"$upstream",model=~"$model"`;

/** @param {string} name @param {string} [by] @param {string} [labels] */
const rate = (name, by = "", labels = MODEL) => `sum by (${by}) (rate(trimtab_${name}{${labels}}[$__rate_interval]))`;
/** @param {string} name @param {string} [labels] */
const total = (name, labels = MODEL) => `sum(increase(trimtab_${name}{${labels}}[$__range]))`;
/** @param {string} name @param {string} [by] @param {string} [labels] */
const gauge = (name, by = "instance", labels = INSTANCE) => `max by (${by}) (trimtab_${name}{${labels}})`;

/** @param {string} name @param {string} [labels] @returns {Record<string, string>} */
function quantiles(name, labels = MODEL) {
  /** @param {number} share */
  const quantile = (share) => `histogram_quantile(${share}, ${rate(`${name}_bucket`, "le", labels)})`;
  return { median: quantile(0.5), "99th percentile": quantile(0.99) };
}

/** @param {string} title @param {string} unit @param {string} description @param {string} expression @param {number} [alarmAt] */
function figure(title, unit, description, expression, alarmAt) {
  const steps = [{ value: null, color: "text" }, ...(alarmAt ? [{ value: alarmAt, color: "red" }] : [])];
  return new stat.PanelBuilder()
    .title(title)
    .description(description)
    .unit(unit)
    .datasource(SOURCE)
    .span(6)
    .height(4)
    .graphMode(common.BigValueGraphMode.None)
    .reduceOptions(new common.ReduceDataOptionsBuilder().calcs(["lastNotNull"]))
    .thresholds(new dashboard.ThresholdsConfigBuilder().mode(dashboard.ThresholdsMode.Absolute).steps(steps))
    .withTarget(new prometheus.DataqueryBuilder().refId("A").expr(expression).instant());
}

/** @param {string} title @param {string} unit @param {string} description @param {Record<string, string>} queries By legend. */
function graph(title, unit, description, queries) {
  const targets = Object.entries(queries).map(([legend, expression], index) =>
    new prometheus.DataqueryBuilder().refId("ABCD"[index]).expr(expression).legendFormat(legend),
  );
  return new timeseries.PanelBuilder()
    .title(title)
    .description(description)
    .unit(unit)
    .datasource(SOURCE)
    .span(8)
    .height(8)
    .min(0)
    .fillOpacity(10)
    .legend(new common.VizLegendOptionsBuilder().showLegend(true).displayMode(common.LegendDisplayMode.List))
    .targets(targets);
}

/** @param {string} name @param {string} series */
function variable(name, series) {
  return new dashboard.QueryVariableBuilder(name)
    .datasource(SOURCE)
    .query(`label_values(${series}, ${name})`)
    .refresh(dashboard.VariableRefresh.OnTimeRangeChanged)
    .multi(true)
    .includeAll(true)
    .allValue(".*")
    .current({ selected: true, text: "All", value: "$__all" });
}

/** @param {string} name @param {string} title @param {Array<stat.PanelBuilder | timeseries.PanelBuilder>} panels */
function write(name, title, panels) {
  const changes = `sum by (model) (increase(trimtab_budget_changes_total{${MODEL}}[$__rate_interval])) > 0`;
  const annotation = new dashboard.AnnotationQueryBuilder()
    .name("Budget changes")
    .datasource(SOURCE)
    .enable(true)
    .iconColor("orange")
    .expr(changes);
  const builder = new dashboard.DashboardBuilder(title)
    .uid(`trimtab-${name}`)
    .tags(["trimtab"])
    .refresh("30s")
    .time({ from: "now-3h", to: "now" })
    .tooltip(dashboard.DashboardCursorSync.Crosshair)
    .annotation(annotation)
    .withVariable(new dashboard.DatasourceVariableBuilder("datasource").type("prometheus"))
    .withVariable(variable("instance", "trimtab_build_info"))
    .withVariable(variable("upstream", `trimtab_requests_total{${INSTANCE}}`))
    .withVariable(variable("model", `trimtab_requests_total{${INSTANCE},upstream=~"$upstream"}`));
  panels.forEach((panel, index) => {
    builder.withPanel(panel.id(index + 1));
  });
  writeFileSync(new URL(`dashboards/${name}.json`, import.meta.url), `${JSON.stringify(builder.build(), null, 2)}\n`);
}

const trimmed = total("requests_total", `${MODEL},outcome="trimmed"`);
const unrecovered = total("overflows_total", `${MODEL},outcome="unrecovered"`);
write("overview", "trimtab: overview", [
  figure("Requests", "short", "All requests in the time range.", total("requests_total")),
  figure(
    "Trimmed",
    "percentunit",
    "The share of them that had to be cut to fit.",
    `${trimmed} / clamp_min(${total("requests_total")}, 1)`,
  ),
  figure(
    "Input bill against direct",
    "percentunit",
    "With the cache priced in. Above 100%, trimtab has cost more than it saved. What an agent reads again is not seen.",
    `${total("billed_tokens_total")} / clamp_min(${total("direct_billed_tokens_total")}, 1)`,
    1.01,
  ),
  figure("Unrecovered overflows", "short", "Too-long errors that reached a client. Should be 0.", unrecovered, 1),
  graph("Requests by outcome", "reqps", "Untouched and trimmed requests were accepted by the upstream.", {
    "{{outcome}}": rate("requests_total", "outcome"),
  }),
  graph(
    "Time to first byte",
    "s",
    "From sending a request until the upstream's reply began.",
    quantiles("first_byte_seconds"),
  ),
  graph(
    "trimtab's overhead",
    "s",
    "Time spent reading, fitting and splicing a request.",
    quantiles("overhead_seconds", INSTANCE),
  ),
  graph("Prompt tokens a second", "short", "What the upstream counted, what it had cached of that, and what was cut.", {
    sent: rate("prompt_tokens_total"),
    cached: rate("cached_tokens_total"),
    cut: rate("cut_tokens_total"),
  }),
  graph("Requests by client", "reqps", "By the name that a [clients.NAME] table gives a key.", {
    "{{client}}": rate("requests_total", "client"),
  }),
  graph("Tokens by client", "short", "Tokens a second, as the upstream counted them.", {
    "{{client}} prompt": rate("prompt_tokens_total", "client"),
    "{{client}} cached": rate("cached_tokens_total", "client"),
    "{{client}} output": rate("output_tokens_total", "client"),
  }),
  graph("Bill against direct, by client", "percentunit", "Of input. A cut raises it at first, and lowers it later.", {
    "{{client}}": `${rate("billed_tokens_total", "client")} / ${rate("direct_billed_tokens_total", "client")}`,
  }),
  graph("Input bill an hour, by client", "currencyUSD", "At list prices, for the models whose price is known.", {
    "{{client}}": `3600 * ${rate("billed_dollars_total", "client")}`,
    "{{client}} direct": `3600 * ${rate("direct_billed_dollars_total", "client")}`,
  }),
  graph("Open requests", "short", "Requests whose response has not ended, and the streams among them.", {
    requests: `sum(${gauge("requests_in_flight")})`,
    streams: `sum(${gauge("open_streams")})`,
  }),
  graph("trimtab's own faults", "ops", "Errors that it answered with, and events or state that it could not write.", {
    "{{code}}": rate("errors_total", "code", INSTANCE),
    "events dropped": rate("events_dropped_total", "", INSTANCE),
    "state store": rate("store_errors_total", "", INSTANCE),
  }),
  graph("Requests by format", "reqps", "Fitted requests, by the API that they are written for.", {
    "{{format}}": rate("fitted_requests_total", "format", INSTANCE),
  }),
  graph("Forwarded unread", "reqps", "Requests that could not be fitted, by reason.", {
    "{{reason}}": rate("unread_requests_total", "reason", INSTANCE),
  }),
  graph("CPU", "percentunit", "Of one core, for each instance.", {
    "{{instance}}": rate("process_cpu_seconds_total", "instance", INSTANCE),
  }),
  graph("Memory", "bytes", "Resident memory, and the bodies that are buffered in it.", {
    "{{instance}}": gauge("process_resident_memory_bytes"),
    "{{instance}} buffered": gauge("buffered_bytes"),
  }),
]);

write("fit", "trimtab: fit and calibration", [
  graph("Window", "short", "In tokens, by where it comes from. A fallback is only a guess.", {
    "{{model}} ({{source}})": gauge("window_tokens", "model, source", MODEL),
  }),
  graph("Effective budget", "short", "In tokens: the window less the reply's reserve, within any cap.", {
    "{{model}} ({{source}})": gauge("effective_budget_tokens", "model, source", MODEL),
  }),
  graph("Budget used", "percentunit", "The prompt as sent, as a share of its budget.", quantiles("budget_used_ratio")),
  graph(
    "Estimate error",
    "percentunit",
    "How far estimates were from the upstream's counts.",
    quantiles("estimate_error_ratio"),
  ),
  graph("Learned scale", "none", "What English prose costs each model, against a typical tokenizer.", {
    "{{model}}": gauge("calibration_scale", "model", MODEL),
  }),
  graph("Samples", "ops", "Reported counts that were taken, and why others were skipped.", {
    "{{result}}": rate("samples_total", "result"),
  }),
  graph("Tokens cut a second", "short", "By rung: clipped text, cleared tool results, dropped messages.", {
    "{{rung}}": rate("cut_tokens_total", "rung"),
  }),
  graph("Messages cut a second", "short", "By rung, counted for each request that they were cut from.", {
    "{{rung}}": rate("cut_messages_total", "rung"),
  }),
  graph("Excerpts a second", "short", "Tokens of what was cut that are carried forward, as notes or by recall.", {
    notes: rate("notes_tokens_total"),
    recalled: rate("recalled_tokens_total"),
  }),
  graph("Cuts moved and reused", "reqps", "Each move costs the upstream its cached prefix.", {
    "{{cut}}": rate("plans_total", "cut"),
  }),
  graph("Cached share", "percentunit", "Of prompt tokens, as the upstream reports it. 0 if it does not.", {
    "{{model}}": `${rate("cached_tokens_total", "model")} / ${rate("prompt_tokens_total", "model")}`,
  }),
  graph("Overflows", "ops", "Refusals, by whether a resend recovered from them, and silent truncations.", {
    "{{outcome}}": rate("overflows_total", "outcome"),
    truncated: rate("truncations_total"),
  }),
  graph("Budget changes", "ops", "A client that varies its output allowance changes its budget.", {
    "{{model}}": rate("budget_changes_total", "model"),
  }),
]);
