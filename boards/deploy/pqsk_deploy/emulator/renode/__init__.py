"""The bare-metal image on Renode's nRF52840.

The processor, its interrupts, the timer, the pins and the noise source are Renode's. It lacks the
flash controller, most of the USB controller and the CryptoCell, so those are our own models.
"""
