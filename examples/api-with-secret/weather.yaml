# An inline tool that calls one API with a key. Point it at your own API, and create the Secret:
#   kubectl create secret generic weather --from-literal=key=...
#   kubectl label secret weather toolcrib.dev/tool-secret=true
apiVersion: toolcrib.dev/v1alpha1
kind: Tool
metadata:
  name: weather
spec:
  description: Get the current temperature in a city.
  python:
    egress: ["weather.example.com:443"]
    secrets: [weather]
    source: |
      def execute(city: str, ctx) -> dict:
          response = ctx.fetch(
              "https://weather.example.com/current",
              params={"city": city},
              headers={"Authorization": "Bearer " + ctx.secrets["weather"]["key"]},
          )
          if response.status != 200:
              raise RuntimeError(f"the weather service answered {response.status}")
          ctx.logger.info("looked up %s for %s", city, ctx.caller.user)
          return {"city": city, "celsius": response.json()["celsius"]}
