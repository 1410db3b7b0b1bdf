"""Halves of a pair, as a file's text shows them: a fork or a join alone, an event that nothing waits for.

In a large model the calls between the two halves lead further than the interpreter follows, and past waits
that only rare paths reach. The half that is written is the evidence that the other is needed.
"""
