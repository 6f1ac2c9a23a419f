# The rule that labels a passage as praise or complaint, and the names under which the two are listed.
# Model-written. A strong word counts 2 and a mild one 1.
praise:
  strong: >-
    amazing amazingly awesome beautiful beautifully brilliant brilliantly excellent fantastic wonderful
    wonderfully superb outstanding terrific fabulous marvelous marvellous phenomenal magnificent gorgeous
    delicious delightful delighted lovely loved loving adore adored adorable enjoyed enjoying enjoyable
    impressed impressive stunning masterpiece masterful flawless flawlessly thrilled ecstatic grateful
    thankful pleased pleasant pleasantly charming captivating fascinating inspiring refreshing rewarding
    satisfying hilarious tasty yummy splendid stellar exceptional exquisite breathtaking gem joy blast
    happiest happier proud elegant entertaining engaging gripping uplifting heartwarming glorious
    remarkable insightful talented welcoming courteous bliss blessed overjoyed stoked superbly witty
  mild: >-
    great love loves good best nice nicely fun happy glad enjoy perfect perfectly favorite favourite
    incredible cool liked recommend recommended helpful friendly comfortable excited exciting smooth
    smoothly solid sturdy reliable easy worth fresh clean clever funny cute sweet neat beauty pleasure
    success successful satisfied smile smiling generous polite powerful intelligent thoughtful affordable
    compelling touching worthwhile lucky interesting warm rich vivid favorites highly treat
complaint:
  strong: >-
    awful terrible terribly horrible horribly horrid horrendous dreadful atrocious abysmal appalling
    worst hate hated hates hating disgusting disgusted disappointed disappointing disappointment boring
    dull bland tedious pointless useless worthless pathetic lousy crappy crap garbage rubbish junk sucks
    sucked rude annoying annoyed irritating irritated frustrating frustrated infuriating furious pissed
    miserable depressing mediocre poorly overpriced overrated incompetent unprofessional unacceptable
    unbearable unpleasant unhappy unusable unwatchable unreadable uninteresting uninspired stupid idiotic
    lame ugly nasty gross ruined ruins disaster waste wasted scam ripoff obnoxious pretentious shallow
    sloppy clumsy clunky flimsy defective faulty stale tasteless lackluster underwhelming forgettable
    incoherent insulting despise loathe dislike disliked filthy laughable shoddy subpar unreliable
  mild: >-
    bad badly worse poor broken broke fail fails failed failure mess ridiculous sad sadly unfortunately
    angry upset painful hurt bored tired sick dumb weak slow wrong lacks lacking lack flawed confusing
    uncomfortable awkward regret complain complaint problem problems refused ignored dirty nightmare
    shame silly predictable repetitive nonsense unfair lazy crashes crashed refund struggling depressed
    flat empty barely suffer suffers excuse
# These turn praise that follows within three words into a complaint, and cancel a complaint.
negations: >-
  not no never nothing hardly neither nor without isn't wasn't aren't weren't don't doesn't didn't can't
  couldn't won't haven't hasn't isnt wasnt dont doesnt didnt cant cannot
# A sentence with one of these wishes or asks for something, and gives no opinion.
wishes: >-
  if would i'd we'd hope hoping hopefully wish looking want wanted need anyone suggestions please
  thanks advance luck whether should
# Pairs of names, praise first.
nouns:
  - [praise, complaint]
  - [praise, criticism]
  - [approval, disapproval]
  - [satisfaction, frustration]
  - [joy, anger]
  - [delight, disappointment]
  - [thumbs up, thumbs down]
  - [likes it, dislikes it]
  - [loved it, hated it]
  - [compliment, insult]
  - [success, failure]
  - [five stars, one star]
# These pairs may stand alone, or before one of `after_adjectives`.
adjectives:
  - [good, bad]
  - [positive, negative]
  - [favorable, unfavorable]
  - [happy, unhappy]
  - [happy, sad]
  - [great, terrible]
  - [excellent, poor]
  - [pleasant, unpleasant]
  - [satisfied, dissatisfied]
  - [enthusiastic, critical]
  - [cheerful, angry]
  - [pleased, annoyed]
  - [optimistic, pessimistic]
  - [friendly, hostile]
  - [wonderful, awful]
after_adjectives: >-
  tone mood opinion review experience feeling reaction comment feedback impression verdict remark
  judgement view response emotion rating outlook message assessment
