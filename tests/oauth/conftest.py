from tests.oauth.rig import api as api
from tests.oauth.rig import apis as apis
from tests.oauth.rig import client as client
from tests.oauth.rig import provider as provider
