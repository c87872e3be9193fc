*** Test Cases ***
The month is open
    Log    Signing in with %{SAP_PASSWORD}
    Log    ${{'Long enough to be packed. ' * 20}} %{SAP_PASSWORD}
    Should Be Equal    ${MONTH}    2027-01
