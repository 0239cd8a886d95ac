"""The `kafka` input and output.

connector  the two declarations
client     what the consumer and the producer share. Importing it loads librdkafka
consumer   the input
producer   the output
"""
