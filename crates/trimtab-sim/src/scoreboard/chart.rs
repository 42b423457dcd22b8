//! Draws one conversation's size against its budget, as SVG.

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 260.0;
const MARGIN: f64 = 50.0;

/// `sizes` holds each request's true size as it came and as it was sent.
pub(super) fn draw(sizes: &[(u32, u32)], budget: u32) -> String {
    let top = 2.0 * f64::from(budget);
    let x = |index: usize| {
        MARGIN + (WIDTH - MARGIN - 10.0) * index as f64 / (sizes.len().max(2) - 1) as f64
    };
    let y = |tokens: u32| 10.0 + (HEIGHT - 40.0) * (1.0 - f64::from(tokens) / top);
    let line = |size: fn(&(u32, u32)) -> u32, colour: &str| {
        let visible =
            sizes.iter().map(size).enumerate().take_while(|&(_, tokens)| f64::from(tokens) <= top);
        let points: Vec<String> =
            visible.map(|(index, tokens)| format!("{:.0},{:.0}", x(index), y(tokens))).collect();
        format!(
            r#"<polyline fill="none" stroke="{colour}" stroke-width="2" points="{}"/>"#,
            points.join(" ")
        )
    };
    let label = |x: f64, y: f64, anchor: &str, colour: &str, text: &str| {
        format!(
            r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}" fill="{colour}">{text}</text>"#
        )
    };
    let (right, level, bottom) = (WIDTH - 10.0, y(budget), y(0));
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        format!(r#"<path d="M{MARGIN} 10V{bottom}H{right}" fill="none" stroke="gray"/>"#),
        format!(
            r#"<path d="M{MARGIN} {level}H{right}" stroke="firebrick" stroke-dasharray="6 4"/>"#
        ),
        line(|size| size.0, "gray"),
        line(|size| size.1, "teal"),
        label(right, level - 6.0, "end", "firebrick", "budget"),
        label(right, y(budget / 2), "end", "teal", "tokens sent"),
        label(MARGIN + 10.0, 24.0, "start", "gray", "tokens in the client's request"),
        label(right, HEIGHT - 10.0, "end", "gray", &format!("{} requests", sizes.len())),
    ];
    parts
        .extend([0, budget, 2 * budget].map(|tokens| {
            label(MARGIN - 6.0, y(tokens) + 4.0, "end", "gray", &tokens.to_string())
        }));
    parts.join("\n") + "\n</svg>\n"
}
