"""Words that a search ignores unless it has no others. Rows keep them, so these lists can change freely."""
# ruff: noqa: RUF001

_LISTS = {
    "english": """
        a about after all also am an and any are as at be because been before being between both but by can
        could did do does doing during each for from had has have having he her here him his how i if in
        into is it its me my no nor not of on or other our s she should so some such t than that the their
        them then there these they this those through to too until very was we were what when where which
        while who whom why will with would you your
    """,
    "danish": """
        af at de den der det du en er et for fra han har hun hvad i ikke jeg med og om på som til var vi
    """,
    "dutch": """
        aan als bij dat de die dit een en er het hij hoe ik in is je maar met naar niet of om ook op te uit
        van voor wat we ze zijn
    """,
    "french": """
        à au aux avec c ce ces cette comment d dans de des du elle en est et il ils j je l la le les leur
        mais n ne nous on ou où par pas pour qu que quel quelle qui s sa se ses sont sur un une vous y
    """,
    "german": """
        aber als am an auch auf aus bei das dass dem den der des die du ein eine einem einen einer er es für
        hat ich im in ist mit nach nicht oder sich sie sind über um und von was wie wir wird zu zum zur
    """,
    "italian": """
        a al alla che chi come con da dal dei del della di e è gli ha i il in l la le lo ma nel nella non o
        per si sono su un una uno
    """,
    "norwegian": """
        av at de den det du en er et for fra han har hun hva i ikke jeg med og om på som til var vi å
    """,
    "portuguese": """
        a à ao as com como da das de do dos e é ela ele em mas na não nas no nos o os ou para pela pelo por
        qual que se seu sua um uma
    """,
    "russian": """
        а без бы был в во вы да для до же за и из или к как ли мы на не но о он она они от по с то у что это
        я
    """,
    "spanish": """
        a al como cómo con cuál de del el ella en es esta este la las le lo los no o para pero por que qué
        se su sus un una y
    """,
    "swedish": """
        att av de den det du en ett för från han har hon i inte jag med och om på som till vad var vi är
    """,
}
STOP_WORDS = {language: frozenset(words.encode().split()) for language, words in _LISTS.items()}
STOP_WORDS["porter"], STOP_WORDS["dutch_porter"] = STOP_WORDS["english"], STOP_WORDS["dutch"]
