FROM python:3.15-slim AS build
RUN python -m venv /opt/runyard
COPY . /source
RUN /opt/runyard/bin/pip install --no-cache-dir -c /source/constraints.txt /source

FROM python:3.15-slim
RUN useradd --uid 10001 --create-home runyard
COPY --from=build /opt/runyard /opt/runyard
ENV PATH=/opt/runyard/bin:$PATH PYTHONUNBUFFERED=1
# `-A flows` is looked for here.
WORKDIR /flows
USER 10001
CMD ["runyard", "--help"]
