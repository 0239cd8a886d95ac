"""The `kafka` input and output.

settings   a cluster and a topic, as a bucket file or config.yaml names them
connector  the two declarations
client     what the consumer and the producer share. Importing it loads librdkafka
consumer   the input
producer   the output
"""
