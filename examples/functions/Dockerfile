# The image of the functions in Python. A processor's `command` chooses one.
FROM python:3.12-slim
RUN pip install --no-cache-dir fastapi==0.170.4 uvicorn==0.58.0 cloudevents==1.13.0
WORKDIR /functions
COPY *.py ./
USER 65532
