//! Made-up prose for messages: no two alike, and about as compressible as English.

use fastrand::Rng;

/// Most frequent first.
const WORDS: &str = "the to and a of your I you is for in it that on was with my we this have be \
    order not can will as at but from has been they an if our would please by there when which \
    after delivery account about parcel return days payment address item again within customer \
    should before still because received shipping number email support week warehouse card \
    replacement policy tracking charged arrived damaged yesterday today morning invoice label \
    courier status update confirm checked original business package missing store credit price \
    discount subscription cancel exchange size colour wrong twice bank statement expected usually \
    between business receipt warranty manufacturer photo attached details system shows estimated \
    collected neighbour signature depot customs delayed weather holiday apologise inconvenience \
    understand frustrating escalate colleague reference conversation previous eligible condition \
    unopened packaging printer headphones jacket kettle monitor keyboard backpack lamp charger \
    blender trainers mattress bicycle camera tablet suitcase battery screen cable button zipper \
    scratched cracked leaking noisy faulty smaller larger cheaper urgent birthday present office \
    apartment reception locker pickup schedule window afternoon evening weekend Monday Tuesday \
    Friday voucher balance points membership password verify identity security postcode country \
    currency tax total partial remaining separate shipment supplier stock restock notify option \
    prefer recommend instead however meanwhile already perhaps certainly unfortunately quickly \
    processed approved declined pending reviewed requested promised described ordered replaced \
    café Zürich naïve São €25 東京 “express” \"standard\"";

/// A source of sentences.
pub struct Prose {
    words: Vec<&'static str>,
}

impl Prose {
    pub fn new() -> Self {
        Self { words: WORDS.split_whitespace().collect() }
    }

    /// Sentences of about `length` bytes in all.
    pub fn text(&self, rng: &mut Rng, length: usize) -> String {
        let mut text = String::with_capacity(length + 16);
        while text.len() < length {
            if rng.u8(..40) == 0 {
                text.push_str(&rng.u32(..10_000).to_string());
            } else {
                // Squaring favours the first words, as real text does.
                let rank = rng.f64().powi(2) * self.words.len() as f64;
                text.push_str(self.words[rank as usize]);
            }
            text.push_str(match rng.u8(..100) {
                0 => ".\n",
                1..7 => ". ",
                7..12 => ", ",
                _ => " ",
            });
        }
        text
    }
}
