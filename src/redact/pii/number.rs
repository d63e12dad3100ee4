//! Phone numbers, card numbers and IBANs. A pattern finds candidates, and their digits are then
//! checked.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{OnMatch, ascii, is_word_start};

/// What separates groups of digits: a space, a dot, a dash or a non-breaking space.
const GAP: &str = r"(?:[ .-]|\xC2\xA0|\xE2\x80[\xAF\x91\x93])";
/// The number of digits in the shortest phone or card number.
const MIN_DIGITS: usize = 8;
/// A number that follows one of these words is a reference, whatever it looks like.
const REFERENCES: ContextWords = ContextWords {
    words: "order orderid invoice tracking ticket ref ref. reference serial sku isbn imei transaction version build",
    fillers: "number no no. nr nr. id is",
};
const PHONE_WORDS: ContextWords = ContextWords {
    words: "phone phonenumber telephone tel tel. mobile cell fax call whatsapp",
    fillers: "number no no. is at on me us",
};
/// Each country of the IBAN registry with the length of its numbers.
const IBAN_LENGTHS: &str = "AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BI27 BR29 BY28 CH21 CR22 \
    CY28 CZ24 DE22 DJ27 DK18 DO28 EE20 EG29 ES24 FI18 FK18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 \
    HN28 HR21 HU28 IE22 IL23 IQ23 IS26 IT27 JO30 KW30 KZ20 LB28 LC32 LI21 LT20 LU20 LV21 LY25 MC27 \
    MD24 ME22 MK19 MN20 MR27 MT31 MU30 NI28 NL18 NO15 OM23 PK24 PL28 PS29 PT25 QA29 RO24 RS22 RU33 \
    SA24 SC31 SD18 SE24 SI19 SK24 SM27 SO23 ST25 SV28 TL23 TN24 TR26 UA29 VA22 VG24 XK20 YE30";

pub(super) fn cards(text: &[u8], found: OnMatch<'_>) {
    static CARD: LazyLock<Regex> = LazyLock::new(|| {
        let fours = format!(r"(?:{GAP}\d{{4}}){{2}}{GAP}\d{{1,4}}(?:{GAP}\d{{3}})?");
        ascii(&format!(r"[2-6]\d{{3}}(?:\d{{9,15}}|{fours}|{GAP}\d{{6}}{GAP}\d{{4,5}})"))
    });
    scan(text, &CARD, skip_to_long_number, found, |before, number| {
        fits_a_network(number) && passes_luhn(number) && !REFERENCES.match_end(before)
    });
}

pub(super) fn ibans(text: &[u8], found: OnMatch<'_>) {
    static IBAN: LazyLock<Regex> =
        LazyLock::new(|| ascii(&format!(r"[A-Za-z]{{2}}\d\d(?:{GAP}?[[:alnum:]]){{11,29}}")));
    scan(text, &IBAN, skip_to_iban_start, found, |_, iban| {
        let symbols = || iban.iter().filter_map(|&byte| char::from(byte).to_digit(36));
        let country = IBAN_LENGTHS.as_bytes().chunks(5).find(|entry| {
            iban.get(..2).is_some_and(|country| country.eq_ignore_ascii_case(&entry[..2]))
        });
        let add = |sum: u32, symbol: u32| (sum * if symbol < 10 { 10 } else { 100 } + symbol) % 97;
        country.is_some_and(|entry| leading_digits(entry, 2) == symbols().count())
            && symbols().skip(4).chain(symbols().take(4)).fold(0, add) == 1
    });
}

pub(super) fn phones(text: &[u8], found: OnMatch<'_>) {
    static PHONE: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            format!(
                r"(?:\(\+[1-9]\d{{0,2}}\){GAP}?\d|\+[1-9])(?:(?:\){GAP}?|{GAP}?\(?)\d){{5,15}}"
            ),
            format!(r"(?:1{GAP})?(?:\(\d{{3}}\) ?|\d{{3}}{GAP})\d{{3}}{GAP}\d{{4}}"),
            format!(
                r"(?:\(0[1-9]\d{{0,3}}\) ?|0[1-9]\d{{0,3}}{GAP})\d{{2,8}}(?:{GAP}\d{{2,4}}){{0,3}}"
            ),
            r"\d{10,11}".to_owned(),
        ];
        ascii(&forms.join("|"))
    });
    scan(text, &PHONE, skip_to_long_number, found, |before, number| match number {
        [b'+', rest @ ..] | [b'(', b'+', rest @ ..] => is_international(rest),
        _ if !(10..=11).contains(&digits(number).count()) => false,
        _ => {
            PHONE_WORDS.match_end(before) || (is_national(number) && !REFERENCES.match_end(before))
        }
    });
}

pub(super) fn possible_phones(text: &[u8], found: OnMatch<'_>) {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| ascii(&format!(r"\(?\d(?:(?:\){GAP}?|{GAP}?\(?)\d){{8,14}}")));
    scan(text, &NUMBER, skip_to_long_number, found, |before, number| {
        let is_decimal = number.iter().filter(|byte| !byte.is_ascii_digit()).eq(b".");
        // A date has eight digits.
        digits(number).count() > 8 && !is_decimal && !REFERENCES.match_end(before)
    });
}

/// Reports each match of `pattern` that stands alone and that `accept` approves. If the whole match
/// is not approved, its longest approved prefix of whole groups is reported. `accept` gets the text
/// before the candidate, and the candidate.
///
/// Every pattern has a maximum length, so retrying from the next group keeps the time linear.
/// `skip` returns how many leading bytes cannot hold a match, and is much faster than the pattern.
fn scan(
    text: &[u8],
    pattern: &LazyLock<Regex>,
    skip: fn(&[u8]) -> Option<usize>,
    found: OnMatch<'_>,
    accept: impl Fn(&[u8], &[u8]) -> bool,
) {
    let mut from = 0;
    while let Some(skipped) = skip(&text[from..])
        && let Some(candidate) = pattern.find_at(text, from + skipped)
    {
        let (start, before) = (candidate.start(), &text[..candidate.start()]);
        let last_start = if starts_alone(before) { start } else { candidate.end() };
        let end = (last_start + 1..=candidate.end()).rev().find(|&end| {
            text[end - 1].is_ascii_alphanumeric()
                && ends_alone(&text[end..])
                && accept(before, &text[start..end])
        });
        if let Some(end) = end {
            found(start..end);
        }
        from = end.unwrap_or_else(|| next_word(text, start + 1));
    }
}

/// Where the first number of at least [`MIN_DIGITS`] may begin, with a `(+` before it.
fn skip_to_long_number(text: &[u8]) -> Option<usize> {
    let in_number =
        |byte: &&u8| matches!(byte, b'0'..=b'9' | b' ' | b'.' | b'-' | b'(' | b')' | 0x80..);
    let mut at = 0;
    loop {
        at += first_digit(&text[at..])?;
        let (start, mut digits) = (at, 0);
        for byte in text[start..].iter().take_while(in_number) {
            (at, digits) = (at + 1, digits + usize::from(byte.is_ascii_digit()));
            if digits == MIN_DIGITS {
                return Some(start.saturating_sub(2));
            }
        }
    }
}

/// Where two letters first stand before two digits.
fn skip_to_iban_start(text: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        at += first_digit(text.get(at..)?)?;
        if let [a, b, _, b'0'..=b'9', ..] = text[at - 2..]
            && a.is_ascii_alphabetic()
            && b.is_ascii_alphabetic()
        {
            return Some(at - 2);
        }
        at += 1;
    }
}

/// Looks at whole blocks without a branch, which compiles to vector instructions.
fn first_digit(text: &[u8]) -> Option<usize> {
    const BLOCK: usize = 16;
    let has_none =
        |block: &&[u8; BLOCK]| !block.iter().fold(false, |any, byte| any | byte.is_ascii_digit());
    let skipped = BLOCK * text.as_chunks().0.iter().take_while(has_none).count();
    Some(skipped + text[skipped..].iter().position(u8::is_ascii_digit)?)
}

fn next_word(text: &[u8], from: usize) -> usize {
    (from..text.len())
        .find(|&at| !text[at].is_ascii_alphanumeric() || is_word_start(&text[..at]))
        .unwrap_or(text.len())
}

/// Whether a number after `before` is not the tail of a word, a decimal, a version or a UUID.
fn starts_alone(before: &[u8]) -> bool {
    match before {
        [.., b'0'..=b'9', b'.'] => false,
        [rest @ .., b'-' | b'_'] => is_word_start(rest),
        _ => is_word_start(before),
    }
}

fn ends_alone(after: &[u8]) -> bool {
    match after {
        [b'.' | b':', b'0'..=b'9', ..] => false,
        [b'-' | b'_', next, ..] | [next, ..] => !next.is_ascii_alphanumeric(),
        [] => true,
    }
}

/// Words that say what the next number is, and filler words that may come in between.
struct ContextWords {
    words: &'static str,
    fillers: &'static str,
}

impl ContextWords {
    /// Whether the last word of `before`, apart from fillers, is one of these words.
    fn match_end(&self, before: &[u8]) -> bool {
        let is_among = |word: &[u8], words: &str| {
            words.split(' ').any(|listed| word.eq_ignore_ascii_case(listed.as_bytes()))
        };
        let near = &before[before.len().saturating_sub(40)..];
        let mut clauses = near.rsplit(|byte| byte.is_ascii_digit() || b",;!?\n".contains(byte));
        let clause = clauses.next().unwrap_or_default();
        let mut words = clause.rsplit(|&byte| !byte.is_ascii_alphabetic() && byte != b'.');
        let last = words.find(|word| !word.is_empty() && !is_among(word, self.fillers));
        last.is_some_and(|word| is_among(word, self.words))
    }
}

fn digits(number: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    number.iter().filter(|byte| byte.is_ascii_digit()).map(|digit| usize::from(digit - b'0'))
}

/// The number that the first `count` digits make.
fn leading_digits(number: &[u8], count: usize) -> usize {
    digits(number).take(count).fold(0, |sum, digit| sum * 10 + digit)
}

fn fits_a_network(number: &[u8]) -> bool {
    matches!(
        (leading_digits(number, 4), digits(number).count()),
        (4000..=4999, 13 | 16 | 19) // Visa
            | (2200..=2204 | 2221..=2720 | 5100..=5599, 16) // Mir, Mastercard
            | (3400..=3499 | 3700..=3799, 15) // American Express
            | (3000..=3059 | 3600..=3699 | 3800..=3999, 14 | 16) // Diners Club
            | (3528..=3589 | 6011 | 6200..=6299 | 6440..=6599, 16 | 19) // JCB, Discover, UnionPay
            | (5018 | 5020 | 5038 | 5893 | 6304 | 6759 | 6761..=6763, 16 | 18 | 19) // Maestro
    )
}

fn passes_luhn(number: &[u8]) -> bool {
    let weighted = digits(number).rev().zip([1, 2].iter().cycle()).map(|(digit, by)| digit * by);
    weighted.map(|product| product / 10 + product % 10).sum::<usize>() % 10 == 0
}

/// Whether `number`, which follows a `+`, is a phone number rather than a signed amount.
fn is_international(number: &[u8]) -> bool {
    let gaps = || number.iter().filter(|byte| !byte.is_ascii_digit());
    let is_decimal = gaps().eq(b".");
    let is_round = number.ends_with(b"000 000") || number.ends_with(b"000000");
    let lengths = if number.starts_with(b"1") { 11..=11 } else { 8..=15 };
    lengths.contains(&digits(number).count()) && !is_decimal && !is_round
}

/// Whether `number` uses one separator throughout, unlike a date with its hour or a row of figures.
fn is_national(number: &[u8]) -> bool {
    let mut gaps = number.iter().filter(|byte| byte.is_ascii() && !byte.is_ascii_digit());
    match (number, gaps.next()) {
        _ if number.contains(&b'(') || !number.is_ascii() => true,
        ([b'1', b' ', ..], _) => true,
        ([b'0' | b'2'..=b'9', ..], Some(b' ')) => gaps.all(|&gap| gap == b' '),
        (_, Some(first @ (b'-' | b'.'))) => gaps.all(|gap| gap == first),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_skipped_holds_no_number() {
        let numbers = [
            (phones as fn(&[u8], OnMatch<'_>), "(+49) 30 1234"),
            (phones, "+1 (415) 555\u{2011}0123"),
            (cards, "4111\u{a0}1111\u{202f}1111-1111"),
            (ibans, "de89 3704 0044 0532 0130 00"),
        ];
        for (find, number) in numbers {
            for length in 0..70 {
                let text =
                    format!("{}; {number}.", &"a1 b, 22 and some words; ".repeat(3)[..length]);
                let mut found = Vec::new();
                find(text.as_bytes(), &mut |range| found.push(&text[range]));
                assert_eq!(found, [number], "{text}");
            }
        }
    }
}
