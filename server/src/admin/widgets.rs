//! Numbers in words, and bars. Bars are SVG, whose sizes need no inline style.

use maud::{Markup, html};

/// The causes of waits, in the order of `Waits::by_cause`. Each is also a class.
pub const CAUSES: [(&str, &str); 4] = [
    ("earlier_call", "an earlier call"),
    ("record", "the record"),
    ("worker", "a worker"),
    ("slot", "a slot"),
];

/// Draws stretches, each a class and a length, one after the other from `start`.
pub fn bar<'a>(
    whole: f64,
    start: f64,
    stretches: impl IntoIterator<Item = (&'a str, f64)>,
) -> Markup {
    let percent = |part: f64| format!("{:.2}%", (100.0 * part / whole).clamp(0.0, 100.0));
    let drawn = stretches.into_iter().filter(|(_, length)| *length > 0.0 && whole > 0.0);
    let placed = drawn.scan(start, |end, (class, length)| {
        Some((class, std::mem::replace(end, *end + length), length))
    });
    html! {
        svg.bar aria-hidden="true" {
            @for (class, start, length) in placed {
                rect class=(class) x=(percent(start)) width=(percent(length)) height="100%" {}
            }
        }
    }
}

pub fn legend() -> Markup {
    html! {
        p.legend {
            span { i.running {} "running" }
            span.waits { "waiting for" }
            @for (class, cause) in CAUSES { span { i class=(class) {} (cause) } }
        }
    }
}

pub fn time(seconds: f64) -> String {
    let (amount, unit) = match seconds {
        ..0.9995 => (seconds.max(0.0) * 1000.0, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        _ => (seconds / 3600.0, "h"),
    };
    format!("{} {unit}", number(amount))
}

/// One decimal below ten, unless it is zero.
pub fn number(amount: f64) -> String {
    let scale = if amount < 10.0 { 10.0 } else { 1.0 };
    // Adding zero turns the -0 of an empty sum into 0.
    ((amount * scale).round() / scale + 0.0).to_string()
}

/// A rare error must not round to none.
pub fn share(part: f64, whole: f64) -> String {
    match 100.0 * part / whole.max(1.0) {
        percent if percent > 0.0 && percent < 0.1 => "<0.1%".into(),
        percent => format!("{}%", number(percent)),
    }
}

pub fn count(amount: usize, noun: &str) -> String {
    format!("{amount} {noun}{}", if amount == 1 { "" } else { "s" })
}
