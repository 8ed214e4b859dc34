"""The implicit negations and the qualifiers (modals, hedges, quantifiers) of each language.

Entries are separated by whitespace. `_` joins the words of a phrase, and `*` in a single word
stands for any letters.
"""

# These negate the text after them, and so have the same constraints as negation words.
_IMPLICIT_NEGATIONS = {
    "de": "alles_andere_als weit_entfernt weit_davon statt anstatt anstelle außer mangel* fehlt "
    "fehlen",
    "en": "far_from anything_but all_but nothing_but short_of free_from free_of instead_of "
    "rather_than other_than apart_from yet_to no_longer except fail_to fails_to failed_to "
    "failing_to failure_to lack lacks lacked lacking unable refuse_to refuses_to refused_to",
    "es": "lejos_de en_vez_de en_lugar_de salvo excepto apenas falta_de",
    "fr": "loin_de loin_d'être tout_sauf au_lieu sauf guère à_peine faute_de manque_de",
    "it": "lungi_da lungi_dall'essere tutt'altro invece_di anziché tranne eccetto",
    "nl": "verre_van allesbehalve in_plaats_van behalve nauwelijks",
    "pt": "longe_de em_vez_de exceto excepto salvo falta_de",
    "ru": "вместо кроме едва вряд",
}
# Modal verbs, hedges, limits, quantifiers, comparisons, conditions, and relations with an opposite.
_QUALIFIERS = {
    "ar": "يجب ينبغي يمكن قد ربما فقط تقريبا إذا لو أو إلا ضد قبل بعد أكثر أقل بعض كل",
    "bg": "трябва може* само почти ако или освен против срещу преди след повече някои всички",
    "ca": "pot* cal hauri* només gairebé si o excepte contra abans després més menys alguns tots",
    "cs": "mus* můž* moh* smí měl* možná asi jen pouze téměř pokud jestli* nebo kromě proti před "
    "více méně někte* všechn* by",
    "da": "skal skulle må måtte bør burde kan kunne vil ville måske kun næsten hvis eller mod imod "
    "før efter mere mindre nogle alle få",
    "de": "muss* müss* muß* soll sollen sollt* sollst kann* könn* konnt* darf* dürf* durft* mag "
    "möcht* will wollen wollt* würde würden wäre* hätte* vielleicht wahrscheinlich möglich* "
    "vermutlich angeblich anscheinend offenbar eventuell schein* mutmaßlich* ehemalig* nur "
    "lediglich fast beinahe teilweise allzu zu_viel zu_wenig wenig* mehr meist* viel viele* "
    "einige* manche* alle allen aller jede* immer oft selten manchmal wenn falls sofern ob oder "
    "bis weil trotz obwohl gegen für vor nach bevor nachdem über unter",
    "el": "πρέπει μπορ* θα ίσως μόνο σχεδόν αν εάν ή εκτός κατά πριν μετά περισσότερ* λιγότερ*",
    "en": "must shall should ought may might can could will would have_to has_to had_to need "
    "needs would_like_to should_like_to used_to able_to supposed_to want_to wants_to try_to "
    "trying_to perhaps maybe probably possibly presumably apparently allegedly reportedly "
    "supposedly potentially provisionally temporarily alleged suspected possible potential "
    "probable likely unlikely seem seems seemed appear_to appears_to so-called former fake false "
    "only merely solely almost nearly partly partially largely mostly mainly virtually "
    "too_much too_many too_little too_late too_few too_soon enough few fewer little less least "
    "more most many much some several all every each any always often usually sometimes "
    "if whether or either until provided_that as_long_as as_if because despite although "
    "in_spite_of than against from by before after since above below under over beyond "
    "outside inside within between up down out off",
    "es": "deb* pued* podr* podemos poder tiene_que tienen_que tenemos_que hay_que quizá* tal_vez "
    "probablemente posiblemente presunt* supuest* solo sólo solamente casi demasiad* poco* poca* "
    "más menos algun* algún todos todas siempre si o hasta porque aunque contra antes después",
    "et": "peab peame peaks* võib* saab tohi* ehk ainult vaid peaaegu kui või vastu enne pärast "
    "rohkem vähem mõned kõik",
    "fa": "باید شاید ممکن فقط تنها تقریبا اگر یا جز علیه قبل بعد بیشتر کمتر برخی همه",
    "fi": "täyty* pitä* voi* saatta* ehkä vain lähes melkein jos tai paitsi vastaan ennen jälkeen "
    "enemmän vähemmän jotkut kaikki",
    "fr": "doit doivent dois devons devez devr* dû faut faudr* peut* peuvent peux pouv* pourr* "
    "probablement apparemment présumé* prétendu* semble* seul* presque trop peu plus moins "
    "certain* quelques tous toutes toujours souvent si s'il* ou jusqu* parce malgré contre avant "
    "après",
    "he": "חייב* צריך צריכ* יכול* עשוי* אולי רק כמעט אם או חוץ נגד לפני אחרי יותר פחות כל",
    "hi": "चाहिए सकता सकती सकते शायद केवल सिर्फ लगभग अगर यदि या खिलाफ पहले बाद अधिक कम कुछ सभी",
    "hr": "mora* treba* mož* mog* smij* bi samo gotovo ako ili osim protiv prije nakon više manje "
    "svi",
    "hu": "kell* lehet* szabad talán csak majdnem szinte ha vagy kivéve ellen előtt után több "
    "kevesebb néhány minden",
    "id": "harus* seharusnya boleh bisa dapat akan mungkin hanya hampir jika kalau atau kecuali "
    "sebelum setelah lebih kurang beberapa semua",
    "it": "dev* dobbiamo dovr* può poss* potr* bisogna forse probabilmente presunt* solo soltanto "
    "quasi tropp* poc* più meno alcun* tutti tutte sempre se o oppure finché perché nonostante "
    "contro prima dopo",
    "ja": "べき はず かも だろう でしょう らしい たぶん おそらく だけ のみ しか ほぼ "
    "ほとんど もし なら より",
    "ko": "아마* 거의 만약 만일 또는 오직 단지 더 덜 일부 모든 수 해야*",
    "lt": "turi* privalo* gali* galė* galbūt tik beveik jei* arba išskyrus prieš "
    "daugiau mažiau visi",
    "lv": "jā* var* drīkst* vajad* tikai gandrīz ja vai izņemot pret pirms pēc vairāk mazāk visi",
    "nl": "moet* moest* zou zouden zal zullen kan kunnen kon konden mag mogen wil willen misschien "
    "waarschijnlijk mogelijk* vermoedelijk* alleen slechts bijna weinig minder meer meeste "
    "sommige alle altijd als indien tenzij of tot omdat ondanks tegen voor na",
    **dict.fromkeys(
        ("no", "nb", "nn"),
        "skal skulle må måtte bør burde kan kunne vil ville kanskje bare kun nesten hvis dersom "
        "eller mot før etter mer mindre noen alle få",
    ),
    "pl": "mus* powin* moż* mog* należy trzeba prawdopodobnie tylko prawie jeśli jeżeli lub albo "
    "oprócz przeciw* przed więcej mniej wszys*",
    "pt": "dev* pode* tem_de tem_que temos_de temos_que talvez provavelmente supost* alegad* só "
    "apenas somente quase demasiad* pouc* mais menos algu* todos todas sempre se ou até porque "
    "embora contra antes depois",
    "ro": "trebui* poate pot putea putem ar probabil doar numai aproape dacă sau împotriva înainte "
    "după mai puțin* unii unele toți toate",
    "ru": "долж* нужно надо следует мож* мог* бы возможно вероятно якобы только лишь почти слишком "
    "мало больше меньше более менее все всегда если ли или потому против до после",
    "sk": "mus* môž* moh* smie mal* možno asi len iba takmer ak alebo okrem proti pred viac menej "
    "všetk* by",
    "sl": "mora* lahko sme* bi morda samo le skoraj če ali razen proti pred več manj vsi",
    "sv": "måste ska skall skulle bör borde kan kunde får vill kanske troligen bara endast nästan "
    "om eller utom mot före efter mer mindre några alla få",
    "tr": "*mal? *meli* *malı* *abil* *ebil* gerek* belki sadece yalnız* neredeyse eğer veya hariç "
    "karşı önce sonra daha az bazı tüm",
    "uk": "повин* мус* треба слід мож* б би лише тільки майже якщо або крім проти до після більше "
    "менше деяк* всі усі",
    "vi": "phải nên cần có_thể có_lẽ sẽ chỉ hầu_như nếu hoặc trừ chống trước sau hơn ít mọi",
    "yue": "必須 應該 可以 可能 或者 也許 只 淨係 幾乎 如果 除 反對 前 後 更 少 所有",
    "zh": "必须 必須 应 應 可以 可能 能 会 會 要 也许 也許 或 大概 只 仅 僅 几乎 "
    "幾乎 如果 除 反对 反對 前 后 後 更 少 一些 所有",
}


def list_implicit_negations(language: str) -> list[str]:
    return _split_entries(_IMPLICIT_NEGATIONS.get(language, ""))


def list_qualifiers(language: str) -> list[str]:
    return _split_entries(_QUALIFIERS.get(language, ""))


def _split_entries(entries: str) -> list[str]:
    return [entry.replace("_", " ") for entry in entries.split()]
