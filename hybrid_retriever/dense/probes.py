"""Fixed queries whose scores in a corpus show what "unrelated" looks like for a model."""

# One subject each, and of mixed lengths and styles, so that a corpus resembles few of them.
OFF_TOPIC = (
    "how long should sourdough rise before baking",
    "offside rule in football",
    "Which moon of Saturn has lakes of methane?",
    "pruning climbing roses in late winter",
    "Who painted the ceiling frescoes in baroque churches of Vienna?",
    "chord progression for a twelve bar blues",
    "What do tarot cards drawn upside down mean?",
    "knitting a cable pattern scarf",
    "Emperor penguins huddle to keep their eggs warm through the polar night.",
    "cheap ferry tickets between Greek islands",
    "How is a mortgage overpayment taxed?",
    "castling rules and the Sicilian defence",
    "why does my puppy chew the furniture",
    "Volcanic ash layers are used to date ancient pottery.",
    "wedding seating plan etiquette",
    "conjugation of irregular Portuguese verbs in the subjunctive",
    "replace the brake pads on a mountain bike",
    "What did Stoic philosophers teach about grief?",
    "best bait for trout fishing in mountain streams",
    "Bees swarm when the hive has raised a second queen.",
    "unblocking a kitchen sink drain",
    "Which actress won the award for the silent film about a circus?",
    "yoga poses for tight hamstrings",
    "proof that there are infinitely many primes",
    "How are members of an upper house of parliament appointed?",
    "monsoon rainfall forecast for the rice harvest",
    "curly hair dye that will not fade",
    "The dragon guards a hoard of gold beneath the mountain in the old saga.",
    "tying a bowline on a sailing boat",
    "When should a toddler stop taking afternoon naps?",
    "single malt whisky aged in sherry casks",
    "dovetail joints for an oak drawer",
)

# Requests about the corpus itself. With a multilingual model they stand for their translations.
ABOUT_THE_CORPUS = (
    "summarize this",
    "what is this about?",
    "give me an overview of the document",
    "what are the main points?",
    "what topics do these documents cover?",
    "explain this text in simple terms",
)

# Four of the questions above in other languages, sharing no word with them, by their numbers there.
TRANSLATED = {
    12: "warum knabbert mein Welpe an den Möbeln",
    20: "desatascar el desagüe del fregadero",
    29: "Когда малышу пора перестать спать днём?",
    23: "证明素数有无穷多个",
}
