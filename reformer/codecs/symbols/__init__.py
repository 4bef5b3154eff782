"""What the codecs whose tokens are symbols share: the constellation, and measuring what symbols leave."""
